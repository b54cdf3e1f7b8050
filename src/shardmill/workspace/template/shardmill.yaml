# The revision of each stage's output. A release of shardmill that changes an output raises its
# number, so that DVC builds it again. `shardmill build` keeps this file current.
download: 1
tokenize: 2
materialize: 2
partition: 2
