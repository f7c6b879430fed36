from torchdbg.cli.main import main

main()
