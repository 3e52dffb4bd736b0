import sys

from qship.names import drop_current_folder

if __name__ == "__main__":
    drop_current_folder()

    from train.cli import main

    sys.exit(main(sys.argv[1:], "python -m train"))
