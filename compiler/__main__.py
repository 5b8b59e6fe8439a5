import sys

from plan_compiler.cli.main import main

sys.exit(main())
