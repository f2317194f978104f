from hf_diversity.hub import ssdm_metrics


class AccFact(ssdm_metrics.AccFact):
    pass
