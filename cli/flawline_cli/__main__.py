from flawline_cli.main import main

main()
