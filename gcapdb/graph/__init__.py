"""The mathematics. It takes and returns arrays, and reads no store or file."""
