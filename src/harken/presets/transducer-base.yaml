# A Conformer transducer with u2-base's encoder, for a hundred hours or more on a GPU.
preset: u2-base
family: transducer
