# Run it with: python -m apache_beam.yaml.main --runner=FnApiRunner --yaml_pipeline_file=orders.yaml
providers:
  - type: python
    config: {}
    transforms:
      MonoidalAggregate: monoidal.pipelines.beam_yaml.aggregate
      MonoidalRolling: monoidal.pipelines.beam_yaml.rolling
      MonoidalJoin: monoidal.pipelines.beam_yaml.join

pipeline:
  transforms:
    - type: Create
      name: Orders
      config:
        elements:
          - {customer: 1, t: "2024-03-01T10:00:00Z", usd: 20.5}
          - {customer: 1, t: "2024-03-03T09:00:00Z", usd: 40.0}
          - {customer: 2, t: "2024-03-04T12:00:00Z", usd: 15.0}
          - {customer: 3, t: "2024-03-20T08:00:00Z", usd: 99.0}

    - type: Create
      name: Customers
      config:
        elements:
          - {customer: 1, country: FR}
          - {customer: 2, country: FR}
          - {customer: 3, country: US}

    - type: MonoidalRolling
      input: Orders
      config:
        by: customer
        time: t
        window: 7d
        aggregates: {weekly_usd: sum(usd)}

    - type: MonoidalJoin
      input: {left: MonoidalRolling, right: Customers}
      config: {keys: customer}

    - type: MonoidalAggregate
      input: MonoidalJoin
      config:
        by: country
        aggregates:
          orders: count()
          customers: count_distinct(customer)
          best_week: max(weekly_usd)

    - type: Filter
      input: MonoidalAggregate
      config: {language: python, keep: orders > 1}

    - type: WriteToParquet
      input: Filter
      config: {path: countries.parquet}
