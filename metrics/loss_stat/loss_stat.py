from hf_diversity.hub import ssdm_metrics


class LossStat(ssdm_metrics.LossStat):
    pass
