from metroline.cli import main

main(prog_name="metroline")
