import sys

from qship._names import drop_current_folder

if __name__ == "__main__":
    drop_current_folder()
    from export._cli import main

    sys.exit(main(sys.argv[1:], "python -m export"))
