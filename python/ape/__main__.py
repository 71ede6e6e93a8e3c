from ape.cli.main import main

main()
