from extractors.cli.main import main

main()
