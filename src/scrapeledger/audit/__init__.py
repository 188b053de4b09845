"""Questions about what was stored, and why."""
