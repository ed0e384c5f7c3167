from turnout.standin.main import main

main()
