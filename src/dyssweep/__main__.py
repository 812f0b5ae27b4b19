from dyssweep.cli import main

main()
