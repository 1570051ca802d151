from sensilla.cli import main

main()
