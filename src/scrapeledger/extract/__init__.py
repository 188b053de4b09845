"""The second stage: captures to stamped rows."""
