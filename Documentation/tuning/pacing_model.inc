.. SPDX-License-Identifier: GPL-2.0
.. Written by tools/tuning/run.

===================  =========  =====  =======  ======  ======  =============  =====
Hosts × connections  Packets/s  Queue  Setting  Drain   Model   Requests each  Model
===================  =========  =====  =======  ======  ======  =============  =====
4 × 500              200        deep   stock    10.0 s  +0.0%   1.00           +0.0%
4 × 500              200        deep   auto     10.0 s  +0.0%   1.00           +0.0%
4 × 300              40         deep   stock    37.0 s  -1.9%   2.63           +0.7%
4 × 300              40         deep   auto     30.1 s  +3.7%   1.04           +4.7%
3 × 200              100        200    stock    6.5 s   +10.7%  1.31           +0.0%
3 × 200              100        200    auto     6.0 s   +12.3%  1.31           +0.1%
===================  =========  =====  =======  ======  ======  =============  =====

Each Model column is the model's error, relative to the measurement before it.
