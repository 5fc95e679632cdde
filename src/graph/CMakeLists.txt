shardplan_layer(graph
  SOURCES attributes.cc backward.cc builder.cc derivatives.cc equation.cc evaluate.cc external.cc gradient.cc
          graph.cc pin_globs.cc primitive.cc sharding.cc signature.cc
          primitives/attention.cc primitives/contract.cc primitives/elementwise.cc primitives/experts.cc
          primitives/gather.cc primitives/halo.cc primitives/labelled.cc primitives/lookup.cc primitives/order.cc
          primitives/reduce.cc primitives/scatter.cc primitives/splice.cc primitives/steps.cc primitives/view.cc
          primitives/window.cc
          rewrite/labels.cc rewrite/region.cc rewrite/rewrite.cc
          copier.cc fuse.cc primitives/chain.cc primitives/fused.cc
          training/layers.cc training/loss.cc training/optimizer.cc training/parameters.cc training/recompute.cc
          training/step.cc
  USES layout kernels)
