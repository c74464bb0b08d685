import os
import tempfile

os.environ.setdefault("FRAMEJIT_STRICT", "1")
os.environ.setdefault("FRAMEJIT_CACHE_DIR", tempfile.mkdtemp(prefix="framejit-tests-"))
