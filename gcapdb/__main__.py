from gcapdb.cli import main

main(prog_name="gcapdb")
