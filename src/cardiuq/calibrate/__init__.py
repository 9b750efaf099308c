"""History matching, as pure seeded steps. `history_match.history_match` shows how they fit together.

    designs.first_design -> simulate -> fitting.fit_wave -> survey.survey_region -> summary.stop_reason
                               ^------------------------- designs.next_design <----------'
    then audit.audit_design -> simulate -> audit.audit_scores; projections.pair_projections; summary.summarise

`region.Region` holds the waves and scores any points. A `wave.Wave` converts to and from a dataset, and the
other steps return datasets. No step but `stop_reason` and `summarise` reads `max_waves`.
"""
