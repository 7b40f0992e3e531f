# Three layers in front of a shop. The fourth is the stock, which the shop asks on the api port.
#
# A request is charged to all three or to none. So the buyers whom a hot product turns away use
# nothing of the first two, and the other products stay on sale.

upstream: http://127.0.0.1:3000

rules:
  - name: gateway
    match: { via: gateway }
    algorithm: token-bucket
    limit: 1000/s
    refusal: &busy
      message:
        en: Too many buyers. Please try again later.
        zh: 人数过多，请稍后再试

  - name: endpoint
    match: { method: POST, path: "/products/{id}/buy" }
    algorithm: sliding-window
    limit: 400/s
    refusal: *busy

  - name: hot-product
    match: { method: POST, path: "/products/{id}/buy" }
    key: param.id
    limit: 200/s
    refusal: *busy
