"""U2 on features that Kaldi, or `harken features`, has computed."""
