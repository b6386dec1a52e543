from mirrorplane.cli import main

main()
