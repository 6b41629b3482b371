from systoflow.cli import main

main(prog_name="systoflow")
