repo:
  namespace: memfeed
  api: v2.0
