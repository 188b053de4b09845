"""`learn` and `mend`: they hand pages to the learner, and write what it finds into the source file.

- `examples`: reading a file of examples
- `samples`: some pages of each kept run
- `learn`, `mend`: the commands
- `edit`: their result, and the change to the file
"""
