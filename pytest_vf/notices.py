"""What the user should know while they wait, such as a download. A run shows each notice once."""

import logging

notices = logging.getLogger("pytest_vf.notices")
