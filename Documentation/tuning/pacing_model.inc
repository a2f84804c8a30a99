.. SPDX-License-Identifier: GPL-2.0
.. Written by tools/tuning/run.

===================  =========  =====  =======  ======  ======  =============  =====
Hosts × connections  Packets/s  Queue  Setting  Drain   Model   Requests each  Model
===================  =========  =====  =======  ======  ======  =============  =====
4 × 500              200        deep   stock    10.0 s  +0.0%   1.00           +0.0%
4 × 500              200        deep   auto     10.0 s  +0.0%   1.00           +0.0%
4 × 300              40         deep   stock    37.0 s  -1.8%   2.65           +0.2%
4 × 300              40         deep   auto     30.0 s  +3.7%   1.10           +2.1%
3 × 200              100        200    stock    6.5 s   +10.9%  1.31           +0.0%
3 × 200              100        200    auto     6.0 s   +12.0%  1.31           +0.0%
===================  =========  =====  =======  ======  ======  =============  =====

Each Model column is the model's error, relative to the measurement before it.
