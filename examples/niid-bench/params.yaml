# The seven Fashion-MNIST settings of NIID-Bench (Li et al., "Federated Learning on Non-IID Data
# Silos: An Experimental Study", 2022). Each client has the rows that the paper's code gives it for
# init_seed 0; the paper also ran the seeds 1 and 2.
#
# Copy this file into an empty folder, and run `shardmill build` there.

download:
  fashion-mnist: {catalog: fashion-mnist}

tokenize: {}

materialize:
  fashion-mnist: {input: data/raw/fashion-mnist, reader: idx}

partition:
  homo: {dataset: fashion-mnist, scheme: niid-bench, clients: 10, seed: 0, partition: homo}
  label1: {dataset: fashion-mnist, scheme: niid-bench, clients: 10, seed: 0,
           partition: "noniid-#label1"}
  label2: {dataset: fashion-mnist, scheme: niid-bench, clients: 10, seed: 0,
           partition: "noniid-#label2"}
  label3: {dataset: fashion-mnist, scheme: niid-bench, clients: 10, seed: 0,
           partition: "noniid-#label3"}
  labeldir: {dataset: fashion-mnist, scheme: niid-bench, clients: 10, seed: 0,
             partition: noniid-labeldir, beta: 0.5}
  quantity: {dataset: fashion-mnist, scheme: niid-bench, clients: 10, seed: 0,
             partition: iid-diff-quantity, beta: 0.5}
  noise: {dataset: fashion-mnist, scheme: niid-bench, clients: 10, seed: 0, partition: homo,
          noise: 0.1}
