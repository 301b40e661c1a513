import sys

from pytest_vf.cli import main

sys.exit(main())
