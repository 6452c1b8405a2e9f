extends: tables.yaml
description: Each domain's real images against each domain's generated ones, such as ImageNet against LSUN.
show: domains
published: null
