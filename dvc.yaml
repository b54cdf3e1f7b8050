# One stage for each entry of params.yaml. Edit that file; this one needs no change.
stages:
  download:
    foreach: ${download}
    do:
      cmd: exec sh .dvc/shardmill stage download
      params:
        - download.${key}
        - shardmill.yaml: [download]
      outs:
        # The stage replaces this folder itself, once it has seen that none of your files are in it.
        - data/raw/${key}:
            persist: true
  tokenize:
    foreach: ${tokenize}
    do:
      cmd: exec sh .dvc/shardmill stage tokenize
      deps:
        - ${item.input}
        - steps
      params:
        - tokenize.${key}
        - shardmill.yaml: [tokenize]
      outs:
        - data/tokens/${key}
  materialize:
    foreach: ${materialize}
    do:
      cmd: exec sh .dvc/shardmill stage materialize
      deps:
        - ${item.input}
        - steps
      params:
        - materialize.${key}
        - shardmill.yaml: [materialize]
      outs:
        - data/shards/${key}
      metrics:
        - reports/datasets/${key}.json
  partition:
    foreach: ${partition}
    do:
      cmd: exec sh .dvc/shardmill stage partition
      deps:
        - data/shards/${item.dataset}
      params:
        - partition.${key}
        - shardmill.yaml: [partition]
      outs:
        - data/partitions/${key}
      metrics:
        - reports/${key}.json
      plots:
        - reports/${key}.png
