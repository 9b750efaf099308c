"""Which protocol would say most about the parameters."""

from cardiuq.study.analyses import own_files
from cardiuq.study.analyses.posterior import drawing_analysis

ANALYSIS = drawing_analysis(
    "protocol_design",
    "recorded",
    ("design_protocol",),
    own_files("protocol_design", "protocol_design.nc"),
    lambda summary: "Expected gains in nats: {}.".format(
        ", ".join(f"{name} {each['gain']:.1f}" for name, each in summary["protocols"].items())
    ),
)
