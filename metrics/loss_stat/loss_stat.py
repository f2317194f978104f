from hf_diversity.integrations import ssdm_metrics


class LossStat(ssdm_metrics.LossStat):
    pass
