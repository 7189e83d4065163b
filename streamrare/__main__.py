from streamrare.cli import main

main()
