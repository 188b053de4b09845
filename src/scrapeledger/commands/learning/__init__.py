"""`learn` and `mend`, which hand pages to the learner and write the rules that it finds into the source file."""
