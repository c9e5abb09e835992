from npuverify.cli import main

main(prog_name="npuverify")
