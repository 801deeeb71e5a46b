from gcapdb.cli import run

run()
