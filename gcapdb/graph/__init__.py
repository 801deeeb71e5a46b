"""The mathematics: arrays in, arrays out, and no store in sight."""
