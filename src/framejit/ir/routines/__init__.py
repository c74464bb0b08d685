"""What an `extern` node calls. Each kind of call is declared once, as the ops are in `ir/ops`.

Every routine is a Python call, which defines its meaning and which any target can fall back on. Its
class adds effects, traits and typed attributes. Passes ask for those, and a back end looks the
class up in its table of lowerings. Nothing goes by `name`, which is for people and exported files.
"""

from framejit.ir.routines.base import *
from framejit.ir.routines.libraries import *
from framejit.ir.routines.objects import *
