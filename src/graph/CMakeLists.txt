shardplan_layer(graph
  SOURCES attributes.cc evaluate.cc external.cc graph.cc primitive.cc sharding.cc signature.cc
          primitives/contract.cc primitives/elementwise.cc primitives/gather.cc primitives/order.cc
          primitives/reduce.cc primitives/splice.cc primitives/view.cc
          primitives/halo.cc primitives/lookup.cc primitives/scatter.cc primitives/window.cc
  USES layout kernels)
