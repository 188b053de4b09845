"""Commands that join the stages."""
