"""One response as data: decoding, rules, numbers, the product reader and killable workers."""
