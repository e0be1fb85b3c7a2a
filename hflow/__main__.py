from hflow.cli import main

main()
