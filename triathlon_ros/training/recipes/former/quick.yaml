# The rates of quick up to 0.4.0. A benchmark folder that was begun with them goes on with them.
extends: quick
settings:
  head: {rate: 2.0e-3}
  adapter: {rate: 3.0e-4}

overrides:
  - when: {method: finetune}
    set: {adapter: {rate: 2.0e-4}}
  - when: {method: [piggyback, lora, series, parallel]}
    set: {adapter: {rate: 1.0e-3}}
