"""The GPU back ends: one kernel plan, emitted as PTX, HIP or Metal."""
