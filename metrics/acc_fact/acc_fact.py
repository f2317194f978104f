from hf_diversity.integrations import ssdm_metrics


class AccFact(ssdm_metrics.AccFact):
    pass
