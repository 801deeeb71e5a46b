"""What people decide about tags and terms, in gcapdb or in their files. Start at history.py."""
