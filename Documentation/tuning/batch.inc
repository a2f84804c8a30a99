.. SPDX-License-Identifier: GPL-2.0
.. Written by tools/tuning/run.

========  =========  =====  ===========  ==============  =====  ==============  ================
Receiver  Bound      Batch  Posted MB/s  Delivered MB/s  Lost   Sender CPU, ns  Receiver CPU, ns
========  =========  =====  ===========  ==============  =====  ==============  ================
prompt    unbounded  1      30.5         30.5            0.0%   6188            3603
prompt    unbounded  16     84.5         84.5            0.0%   706             608
prompt    unbounded  64     93.0         92.9            0.0%   428             457
prompt    unbounded  256    93.5         93.5            0.0%   392             439
prompt    unbounded  512    93.6         93.6            0.0%   381             430
prompt    unbounded  1024   93.6         93.6            0.0%   381             432
prompt    unbounded  4096   94.0         93.9            0.0%   380             432
prompt    credits    1      30.3         30.3            0.0%   6195            3662
prompt    credits    16     83.1         83.0            0.0%   709             644
prompt    credits    64     91.6         91.6            0.0%   432             502
prompt    credits    256    91.3         91.2            0.0%   410             477
prompt    credits    512    91.3         91.2            0.0%   413             484
prompt    credits    1024   91.1         91.0            0.0%   414             484
prompt    credits    4096   91.3         91.2            0.0%   413             486
busy      unbounded  1      40.2         10.3            74.3%  6127            396
busy      unbounded  64     108.8        3.4             96.9%  419             424
busy      unbounded  512    108.3        6.8             93.8%  385             414
busy      unbounded  4096   103.8        37.2            64.1%  377             403
busy      credits    1      38.8         38.8            0.0%   6086            430
busy      credits    64     92.4         92.3            0.0%   429             435
busy      credits    512    92.4         92.3            0.0%   394             435
busy      credits    4096   92.7         92.5            0.0%   395             425
========  =========  =====  ===========  ==============  =====  ==============  ================

Adapter: rxe (RoCE), MTU 1024. Each run: 16384 messages of 1024 bytes.
