"""From a user's file to plain columns."""
