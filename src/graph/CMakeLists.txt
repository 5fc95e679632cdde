file(GLOB primitives CONFIGURE_DEPENDS primitives/*.cc)
shardplan_layer(graph
  SOURCES attributes.cc backward.cc builder.cc copier.cc equation.cc evaluate.cc external.cc fuse.cc gradient.cc
          graph.cc pin_globs.cc primitive.cc sharding.cc signature.cc
          ${primitives}
          rewrite/foldable.cc rewrite/labels.cc rewrite/region.cc rewrite/rewrite.cc
          training/layers.cc training/loss.cc training/optimizer.cc training/parameters.cc training/recompute.cc
          training/step.cc
  USES layout kernels)
