[{id: one, action: write, command: [touch, one], inputs: [edited], outputs: [one], commit: first}, {id: two, action: fetch, command: [true]}]
