site_name: Lanewise
use_directory_urls: false  # so that site/index.html opens without a server
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another host
  navigation_depth: 2
extra_css: [tables.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Start: [start-numpy.md, start-pytorch.md, start-onnx.md, start-llm.md, start-onednn.md]
  - Writing code: [guide.md, numpy.md, fusion.md, sizes.md, gradients.md, tracing.md]
  - Models and devices: [pytorch.md, onnx.md, llm.md, gpu.md, onednn.md]
  - Operations: [matmul.md, convolution.md, operations.md]
  - Reference: [reference.md, numpy-functions.md, onnx-operators.md, command.md, numerics.md]
  - In production: [deployment.md, targets.md, performance.md]
  - Internals: [architecture.md, kernels.md, compiler.md, choices.md, contributing.md]
